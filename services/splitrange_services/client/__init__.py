"""A client: an honest one or the attacker."""
