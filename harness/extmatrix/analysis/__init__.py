"""What a binary or a log shows, judged without running anything."""
