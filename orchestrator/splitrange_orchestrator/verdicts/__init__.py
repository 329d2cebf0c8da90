"""From scores to outcomes, and from outcomes to sentences. Runs and audits share these rules."""
