"""The Ray Serve application: an ingress, captioning replicas and the knowledge actor."""
