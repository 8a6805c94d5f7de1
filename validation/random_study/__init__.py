"""Default fits of models drawn at random from the zoo, held to the truth that simulated their data."""
