"""Images: where they come from, how they are shared out, and how they become batches."""
