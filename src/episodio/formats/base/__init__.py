"""What a format implements, and the bases that formats share."""
