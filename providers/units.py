"""The names that adapters and prices share: keys of `Usage.units`, `Demand.units` and `modifiers`.

A *share* is part of one of `Usage`'s token counts: leave it inside that count, and name it here too. It is
billed at its own price where the model has one, else at the count's. A *separate* unit is billed on top.
In a `Demand`, a share says which input or output may be of that kind; pricing caps it at the count.

Where the provider reports the cost itself, set `Demand.cost_reported`. Such a model needs no price: without
one the request is held at its route's ceiling, and settles at `Reading.reported_usd`.
Where a media request's size cannot be known, leave `Demand.max_units` empty (and set `output_limit=0`):
it is held at the route's ceiling too, and `Demand.units`, if given, sizes the estimate.
"""

# Shares of `cache_write_tokens`. The rest is billed at the shortest lifetime (5 or 30 minutes).
CACHE_WRITE_TOKENS = "cache_write_tokens"  # in a Demand only: input that may be written at that lifetime
CACHE_WRITE_1H_TOKENS = "cache_write_1h_tokens"
CACHE_WRITE_12H_TOKENS = "cache_write_12h_tokens"

# Shares of `input_tokens`, so they exclude what was read from the cache.
INPUT_AUDIO_TOKENS = "input_audio_tokens"
INPUT_IMAGE_TOKENS = "input_image_tokens"
INPUT_VIDEO_TOKENS = "input_video_tokens"

# Shares of `cache_read_tokens`.
CACHE_READ_AUDIO_TOKENS = "cache_read_audio_tokens"
CACHE_READ_IMAGE_TOKENS = "cache_read_image_tokens"
CACHE_READ_VIDEO_TOKENS = "cache_read_video_tokens"

# Shares of `output_tokens`.
OUTPUT_AUDIO_TOKENS = "output_audio_tokens"
OUTPUT_IMAGE_TOKENS = "output_image_tokens"
OUTPUT_VIDEO_TOKENS = "output_video_tokens"

# Separate: fees for tools that the provider runs.
WEB_SEARCHES = "web_searches"  # OpenAI, Anthropic and the like
FILE_SEARCHES = "file_searches"
CODE_SESSIONS = "code_sessions"  # code interpreter containers started
# Gemini bills one or the other, by model. Report both; pricing picks.
SEARCH_QUERIES = "search_queries"  # distinct non-empty queries
GROUNDED_PROMPTS = "grounded_prompts"  # 1 if the prompt was grounded at all
MAPS_QUERIES = "maps_queries"

# Separate: measures of the work itself. They are alternatives, so report every one that the wire gives:
# the model's price says which is billed, and a model that is priced by none of them is `unit_missing`.
CHARACTERS = "characters"  # of input, for speech
AUDIO_SECONDS = "audio_seconds"  # of input, times its channels where each is billed
INPUT_IMAGES = "input_images"
INPUT_PIXELS = "input_pixels"
IMAGES = "images"  # made
PIXELS = "pixels"  # made, over all images
OUTPUT_SECONDS = "output_seconds"  # of video or audio made, over all outputs
VIDEOS = "videos"  # made
BILLABLE_UNITS = "billable_units"  # fal's x-fal-billable-units
COMPUTE_SECONDS = "compute_seconds"  # Replicate's predict_time
PAGES = "pages"
REQUESTS = "requests"  # 1, for a flat price per success

# Separate: AssemblyAI's add-ons, in seconds of audio. The unit is `addon(the request's field)`.
ADDON_PREFIX = "addon_seconds:"


def addon(feature: str) -> str:
    return ADDON_PREFIX + feature


# Modifiers: what chooses among a model's prices. Values are the provider's own, in any case.
SPEED = "speed"  # Anthropic: "fast"
REGION = "region"  # Anthropic's inference_geo, or OpenAI's regional host: "us", "eu"
RESOLUTION = "resolution"  # "720p", "1080p", "4k", "2K"
QUALITY = "quality"  # "low", "medium", "high", "standard", "hd"
SIZE = "size"  # "1024x1536"
DURATION = "duration"  # seconds, as a whole number: for videos that are priced by the clip
SEARCH_CONTEXT = "search_context"  # "low", "medium", "high"
