"""From a graph to places in memory."""
