"""The science of splitrange: data, models, training, attacks, defences, encryption and scores."""
