"""Which process parameter is to blame?"""
