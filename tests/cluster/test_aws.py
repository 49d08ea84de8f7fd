"""ray_cluster.yaml and cluster/aws.yaml, against moto. `ray up` itself would ssh to moto's made-up addresses."""

import json
import re
from pathlib import Path

import boto3
import cfnlint
import pytest
import yaml
from moto.server import ThreadedMotoServer
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

from nocrek import KnowledgeStore
from nocrek.cluster.probe import bucket_fault
from nocrek.common.storage import Location

ROOT = Path(__file__).parents[2]
REGION = "us-west-2"
TEMPLATE = (ROOT / "cluster/aws.yaml").read_text()


@pytest.fixture
def aws(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes its ssh key there.
    yield boto3.Session(region_name=REGION)
    server.stop()


def statements_of(iam, instance):
    profile = iam.get_instance_profile(InstanceProfileName=instance["IamInstanceProfile"]["Arn"].rpartition("/")[2])
    role = profile["InstanceProfile"]["Roles"][0]["RoleName"]
    assert iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"] == []
    names = iam.list_role_policies(RoleName=role)["PolicyNames"]
    return [
        rule for n in names for rule in iam.get_role_policy(RoleName=role, PolicyName=n)["PolicyDocument"]["Statement"]
    ]


@pytest.mark.slow
def test_the_aws_cluster_starts_closed_and_with_one_bucket(aws):
    text = (ROOT / "ray_cluster.yaml").read_text().replace("# InstanceMarketOptions", "InstanceMarketOptions")
    config = prepare_config(yaml.safe_load(text))
    validate_config(config)
    assert "ray-wheels" not in str(config)
    with pytest.raises(Exception, match=r"(?i)launch ?template"):  # Never Ray's open defaults instead.
        AWSNodeProvider.bootstrap_config(config)

    ec2 = aws.client("ec2")
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    aws.client("ssm").put_parameter(Name="/image", Value=image, Type="String")
    template = re.sub(r"/aws/service/\S+", "/image", TEMPLATE)  # moto doesn't have this one of Amazon's.
    given = {"Bucket": "photos", "SshFrom": "203.0.113.7/32"}
    parameters = [{"ParameterKey": key, "ParameterValue": value} for key, value in given.items()]
    aws.client("cloudformation").create_stack(
        StackName="nocrek", TemplateBody=template, Parameters=parameters, Capabilities=["CAPABILITY_IAM"]
    )
    config = AWSNodeProvider.bootstrap_config(config)
    provider, instances = AWSNodeProvider(config["provider"], config["cluster_name"]), {}
    for name, kind in config["available_node_types"].items():
        (created,) = provider.create_node(kind["node_config"], {"ray-user-node-type": name}, 1)
        instances[name] = ec2.describe_instances(InstanceIds=[created])["Reservations"][0]["Instances"][0]
        # The schema takes any instance type, and any resources for it.
        (size,) = ec2.describe_instance_types(InstanceTypes=[instances[name]["InstanceType"]])["InstanceTypes"]
        assert kind["resources"]["CPU"] <= size["VCpuInfo"]["DefaultVCpus"]
        assert kind["resources"].get("GPU", 0) == sum(gpu["Count"] for gpu in size.get("GpuInfo", {}).get("Gpus", []))
    assert [node.get("InstanceLifecycle") for node in instances.values()] == [None, "spot"]

    subnets = ec2.describe_subnets(SubnetIds=config["available_node_types"]["gpu"]["node_config"]["SubnetIds"])
    assert len({subnet["AvailabilityZone"] for subnet in subnets["Subnets"]}) >= 3

    for name, instance in instances.items():
        assert instance["ImageId"] == image
        groups = ec2.describe_security_groups(GroupIds=[group["GroupId"] for group in instance["SecurityGroups"]])
        rules = [rule for group in groups["SecurityGroups"] for rule in group["IpPermissions"]]
        assert [(rule["ToPort"], span["CidrIp"]) for rule in rules for span in rule["IpRanges"]] == [
            (22, "203.0.113.7/32")
        ]
        assert any(rule["UserIdGroupPairs"] for rule in rules)
        statements = statements_of(aws.client("iam"), instance)
        actions = {action for rule in statements for action in rule["Action"]}
        buckets = {rule["Resource"] for rule in statements if rule["Action"][0].startswith("s3:")}
        assert buckets == {"arn:aws:s3:::photos", "arn:aws:s3:::photos/*"}
        assert not any("*" in action for action in actions)
        assert ("ec2:RunInstances" in actions) == (name == "head")
    provider.terminate_nodes([node["InstanceId"] for node in instances.values()])
    assert provider.non_terminated_nodes({}) == []


@pytest.mark.slow
def test_the_bucket_policy_is_enough_and_opens_no_other_bucket(minio, bucket, monkeypatch):
    """MinIO enforces policies, which moto does not."""
    name, other = bucket.removeprefix("s3://"), "another-bucket"
    boto3.client("s3").create_bucket(Bucket=other)
    policy = yaml.load(TEMPLATE, yaml.BaseLoader)["Resources"]["UseTheBucket"]["Properties"]["PolicyDocument"]
    policy = json.dumps(policy).replace("${AWS::Partition}", "aws").replace("${Bucket}", name)
    role = {"RoleArn": "arn:aws:iam::000000000000:role/node", "RoleSessionName": "node", "Policy": policy}
    keys = boto3.Session(region_name=REGION).client("sts").assume_role(**role)["Credentials"]
    variables = {
        "ACCESS_KEY_ID": "AccessKeyId",
        "SECRET_ACCESS_KEY": "SecretAccessKey",
        "SESSION_TOKEN": "SessionToken",
    }
    for variable, key in variables.items():
        monkeypatch.setenv(f"AWS_{variable}", keys[key])
    monkeypatch.setenv("AWS_REGION", REGION)  # pyarrow's client, with its keys, is kept for each region.

    assert bucket_fault(name, minio.url, REGION) == ""
    assert bucket_fault(other, minio.url, REGION).startswith("s3:ListBucket fails")
    KnowledgeStore.create(f"{bucket}/words", empty=True).add("okapi", definition="a forest giraffe")
    folder = Location.parse(f"{bucket}/run")
    (folder / "large").write(bytes(30 << 20))
    folder.delete_folder()
    assert not folder.exists()


def test_the_template_is_valid_and_refuses_ssh_from_anywhere():
    assert cfnlint.lint(TEMPLATE, regions=[REGION]) == []
    pattern = yaml.load(TEMPLATE, yaml.BaseLoader)["Parameters"]["SshFrom"]["AllowedPattern"]
    assert [bool(re.fullmatch(pattern, block)) for block in ("0.0.0.0/0", "0.0.0.0/1", "10.1.2.3/32")] == [0, 0, 1]
