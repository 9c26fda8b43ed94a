"""The operator's pages: a Django admin site in the dashboard's design. Only the URLs load it.

The frame, on which each of the other modules builds its pages:

site      who gets in              tables   a model's list and detail pages    cells   what their columns show
forms     forms over services      urls     every page                         navigation  the sidebar
"""
