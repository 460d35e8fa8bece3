"""Run ordinary workers on the nodes of a Ray cluster. Ray only places them and carries bytes."""
