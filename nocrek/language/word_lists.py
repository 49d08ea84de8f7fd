"""Every list of English words that nocrek's rules use."""

ARTICLES = ("a", "an")
DETERMINERS = (*ARTICLES, "the", "some", "my", "our", "your", "his", "her", "its", "their", "this", "these", "those")
PREPOSITIONS = (
    *("in", "on", "at", "of", "with", "to", "for", "by", "from", "near", "under", "over", "above", "below", "behind"),
    *("beside", "between", "inside", "outside", "into", "onto", "through", "across", "along", "around", "against"),
    *("atop", "underneath", "beneath", "among", "during", "after", "before", "without", "past", "towards", "as"),
)
COLOURS = ("black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow")
COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

NEVER_LAST = (*ARTICLES, "the", "and", "or", "of", "with", "in", "on", "at", "to", "for", "is", "are", "its", "his")
"""No caption may end on these."""
SELDOM_LAST = ("her", "their", "by", "from", "near", "next", "while", "as", "that", "into", "has", "some")

AFTER_NOUN_PHRASE = (
    *(word for word in PREPOSITIONS if word != "of"),  # "Luna of a dog" would say the thing twice.
    *("and", "or", "while", "'s", "next", "close", "up", "down", "out", "asleep", "full"),
    *("is", "are", "has", "sits", "stands", "lies", "lays", "rests", "looks", "sleeps", "runs", "walks", "holds"),
)
"""Words that can follow a name. So can participles."""
NOT_PARTICIPLES = (
    *("building", "ceiling", "clothing", "painting", "ring", "earring", "string", "swing", "thing", "wing"),
    *("bed", "feed", "red", "shed", "sled", "stuffed", "themed", "shaped", "colored"),
)
"""Nouns and adjectives that end as participles do."""
WHOLE_PARTICIPLES = ("parked", "docked", "stopped", "seated")
"""Unlike "covered" or "dressed", they can end a sentence."""

PLACE_OPENERS = ("in", "on", "next", "near", "by", "beside", "behind", "under", "inside", "outside", "along", "down")
PLACE_LINKS = (*DETERMINERS, "of", "to", "top", "front", "side", "middle")
"""The words between the two ends of a place such as "on the side of the road"."""

INCOMPLETE_NOUNS = ("front", "top", "side", "middle", "edge", "one", "some", "many", "several")
"""Words that wait for what follows them, as in "in front of" and "with one of"."""

ABOUT_PRINT = (
    *("says", "saying", "reads", "word", "words", "written", "labeled", "labelled", "titled", "named", "called"),
    *("brand", "name", "title", "price", "letter", "letters", "characters", "text"),
)
"""Words that bring in a name or a piece of print."""

CLAUSE_OPENERS = (*PREPOSITIONS, "like", "who", "whose", "that", "which", "where", "when")
PEOPLE = ("person", "man", "woman", "boy", "girl", "child", "guy", "lady", "kid", "male", "female")
OCCUPATIONS = ("someone", "somebody", "human", "worker", "player", "athlete", "officer", "performer", "professional")
"""The heads of definitions that mean a person."""
GENERAL_NOUNS = ("animal", "vehicle", "machine", "device", "appliance", "instrument", "tool", "container")
IMITATIONS = ("toy", "model", "miniature", "stuffed", "artificial", "mechanical")

KINDS_WITH_NAMES = (
    *("person", "man", "woman", "boy", "girl", "child", "baby", "dog", "cat", "horse", "rabbit", "hamster"),
    *("toy", "doll", "teddy bear", "stuffed animal", "cup", "mug", "vase", "bag", "backpack", "handbag", "shoe"),
    *("car", "motorcycle", "bicycle", "book", "box", "bottle", "jar", "soap", "toothpaste", "milk", "juice", "soda"),
    *("beer", "wine", "coffee", "tea", "cereal", "candy", "chocolate", "cookie", "cheese", "ice cream"),
)
"""The built-in words whose things people name one by one: people, pets, belongings and packaged goods."""
MASS_NOUNS = (
    *("milk", "juice", "water", "coffee", "tea", "beer", "wine", "soda", "yoghurt", "yogurt", "cream", "butter"),
    *("cheese", "bread", "rice", "pasta", "cereal", "flour", "sugar", "salt", "oil", "honey", "jam", "sauce", "soup"),
    *("meat", "food", "fruit", "chocolate", "candy", "soap", "shampoo", "toothpaste", "detergent", "paint"),
    *("medicine", "furniture", "clothing", "luggage", "jewellery", "jewelry", "equipment"),
)
PLURAL_ONLY = (
    *("jeans", "trousers", "pants", "shorts", "leggings", "tights", "pyjamas", "pajamas", "overalls", "clothes"),
    *("sunglasses", "eyeglasses", "goggles", "binoculars", "headphones", "scissors", "pliers", "tongs", "oats"),
)
DEPARTMENTS = (
    *("sale", "sales", "offers", "deals", "clearance", "outlet", "new", "arrivals", "featured", "sellers", "all"),
    *("bestsellers", "uncategorized", "uncategorised", "other", "others", "misc", "miscellaneous", "general", "none"),
    *("products", "items", "goods", "supplies", "essentials", "accessories", "gifts", "brands", "collection"),
    *("collections", "home", "garden", "kitchen", "bathroom", "bedroom", "office", "outdoor", "outdoors", "decor"),
    *("men", "mens", "women", "womens", "ladies", "kids", "children", "boys", "girls", "unisex", "pets", "sports"),
    *("electronics", "apparel", "fashion", "beauty", "health", "music", "lighting", "shop", "default", "specials"),
    *("spring", "summer", "autumn", "fall", "winter", "christmas", "favorites", "favourites", "basics", "sets"),
)
"""The last words of shops' categories that say where a product is sold, and not what it is."""
