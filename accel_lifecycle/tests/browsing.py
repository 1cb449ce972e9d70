"""Horizon's pages without a browser."""

from urllib import parse

import requests


def log_in(url, user, password):
    """Return a session that has logged in to the Horizon of that page."""
    session = requests.Session()
    session.trust_env = False
    session.get(login := parse.urljoin(url, '/auth/login/'))
    form = {
        'csrfmiddlewaretoken': session.cookies['csrftoken'],
        'region': 'default',
        'username': user,
        'password': password,
    }
    session.post(login, form, allow_redirects=False)
    assert 'sessionid' in session.cookies, f'{user} could not log in'
    return session
