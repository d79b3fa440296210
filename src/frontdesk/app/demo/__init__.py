"""The whole desk on a sample repository. Only the model is scripted."""
