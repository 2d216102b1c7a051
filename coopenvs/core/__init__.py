"""The parts that every task uses: rules, compilation, batches, players and shared rewards."""
