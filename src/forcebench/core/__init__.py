"""What every layer shares: batches, neighbours, derivatives and the cache."""
