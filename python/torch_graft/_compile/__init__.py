"""The front end of torch.compile: from the graphs that PyTorch traces to those that Graft runs."""
