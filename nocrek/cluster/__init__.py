"""Starting or joining Ray, fitting work to its nodes, and checking their set-up."""
