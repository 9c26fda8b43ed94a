"""The Gemini API's wire format."""
