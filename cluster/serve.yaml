# nocrek on a Ray cluster whose nodes have it installed. See docs/serving.md.
#   serve deploy cluster/serve.yaml
proxy_location: HeadOnly
http_options:
  # Any other host needs NOCREK_TOKEN in the environment that Ray was started in.
  host: 127.0.0.1
  port: 8000
controller_options:
  runtime_env:
    env_vars:
      # Bounds the memory that waiting uploads take, and closes Serve's own routes.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: nocrek.serving.http.proxy.middleware
logging_config:
  log_level: WARNING
  enable_access_log: false
applications:
  - name: nocrek
    route_prefix: /
    import_path: nocrek:serve_application
    # The flags of `nocrek serve`. With several nodes, a model of your own must be on S3 or on a shared disk.
    args:
      # model: s3://bucket/runs/first
      # knowledge: s3://bucket/knowledge
      # allow_host: [photos.example.org]
      replicas: 1
      max_replicas: 2
      device: auto
      max_queue: 64
