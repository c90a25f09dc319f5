"""How the back end of torch.compile runs the graphs of AOTAutograd."""
