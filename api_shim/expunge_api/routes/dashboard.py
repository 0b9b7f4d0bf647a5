"""The dashboard's page."""

from fastapi import APIRouter

router = APIRouter()
