"""What MORL keeps on disk: safe writes, who owns which file, and content hashes."""
