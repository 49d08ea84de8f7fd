"""What every layer uses: locations, records, stored documents, words, hardware and the model hub."""
