"""What users ask for: each option, declared once for flags, keywords and recipes."""
