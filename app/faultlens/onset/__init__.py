"""Since when?"""
