"""MP4 video: finding frames, decoding them, encoding them, and copying them without a codec."""
