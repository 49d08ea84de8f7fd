"""The deployments that a Serve config gets."""

import pytest

from nocrek import KnowledgeStore

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", ["nocrek:serve_application", "nocrek.serve_application"])
def test_an_import_path_and_its_args_give_the_deployments_that_configs_name(path, tiny_model, tmp_path):
    from ray._common.utils import import_attr
    from ray.serve._private.build_app import build_app

    KnowledgeStore.create(tmp_path, empty=True)
    args = {"model": str(tiny_model), "knowledge": str(tmp_path), "replicas": 2, "max_replicas": 3, "max_queue": 500}
    built = build_app(import_attr(path)(args | {"device": "cpu", "threads": 5}), name="nocrek")
    deployments = {deployment.name: deployment for deployment in built.deployments}
    assert set(deployments) == {"Ingress", "Captioning", "Knowledge"}
    replicas = deployments["Captioning"]
    no_gpu = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
    assert replicas.ray_actor_options == {"num_cpus": 5, "num_gpus": 0, "runtime_env": no_gpu}
    assert deployments["Knowledge"].ray_actor_options["runtime_env"] == no_gpu
    assert replicas.max_ongoing_requests > 500
    scaling = replicas._deployment_config.autoscaling_config  # noqa: SLF001
    assert (scaling.min_replicas, scaling.max_replicas) == (2, 3)
