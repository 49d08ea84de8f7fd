"""English: words, articles, plurals and word lists."""
