"""What choice modellers publish: shares, elasticities and consumer surplus."""
