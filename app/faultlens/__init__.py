"""Fault diagnosis for manufacturing: is the process out of control, and why?"""
