"""The knowledge actor and the captioning replicas."""
