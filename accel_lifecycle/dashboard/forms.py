"""Asks before a drain begins or ends, and names each card that it would change."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib import parse

from django import shortcuts, urls
from django.utils.translation import gettext_lazy as _
from horizon import forms, messages

from accel_lifecycle import api, errors
from accel_lifecycle.dashboard import client
from accel_lifecycle.dashboard.rows import Row
from accel_lifecycle.dashboard.templatetags.accel_text import as_typed
from accel_lifecycle.model.condition import MAX_REASON

Part = api.Card | api.Member


class CardsForm(forms.SelfHandlingForm):
    """Gives an order for one card, or for those of a bundle that are ticked."""

    cards = forms.MultipleChoiceField(
        label=_('Cards'),
        widget=forms.CheckboxSelectMultiple,
        error_messages={
            'required': _('Choose at least one card.'),
            'invalid_choice': _(
                'Card %(value)s has changed since you opened this form.'
            ),
        },
    )

    def __init__(self, request: Any, row: Row, **options: Any) -> None:
        super().__init__(request, **options)
        self.row, self.parts = row, [each for each in row.parts if self.takes(each)]
        self.fields['cards'].choices = [(p.address, self._label(p)) for p in self.parts]
        if len(row.parts) == 1:
            self.fields['cards'].widget = forms.MultipleHiddenInput()
            self.initial['cards'] = [each.address for each in self.parts]

    def takes(self, part: Part) -> bool:
        raise NotImplementedError

    def order(
        self, inspector: api.Inspector, card: str, data: Mapping[str, Any]
    ) -> Sequence[api.Order]:
        raise NotImplementedError

    def handle(self, request: Any, data: Mapping[str, Any]) -> bool:
        inspector, cards = client.inspector(request), data['cards']
        if self.row.card and len({*cards}) == len(self.row.parts):
            cards = [self.row.card.name]
        try:
            for card in cards:
                for order in self.order(inspector, card, data):
                    _report(
                        request,
                        order,
                        card == order.address or len(self.row.parts) == 1,
                    )
        except errors.Error as error:
            self.api_error(str(error))
            return False
        return True

    def _label(self, part: Part) -> str:
        users = (h for m, _, h in self.row.members if h and m == part)
        words = [each.server_name or each.server for each in users]
        words += [part.drain_reason or part.condition]
        text = ', '.join(filter(None, words))
        return as_typed(f'{part.address}: {text}' if text else part.address)


def _report(request: Any, order: api.Order, is_one: bool) -> None:
    show, words = {
        'drained': (messages.info if order.detail else messages.success, _('drained')),
        'undrained': (messages.success, _('undrained')),
        'trial': (messages.info, _('will be checked again')),
        'failed': (messages.error, _('failed')),
    }.get(order.outcome, (messages.info, _('unchanged')))
    where = f'{order.host} {order.address}' if is_one else order.card
    show(request, as_typed(f'{where}: {words}. {order.detail}'.strip()))


class DrainForm(CardsForm):
    reason = forms.CharField(
        label=_('Reason, of up to %d bytes') % MAX_REASON,
        help_text=_('A letter outside ASCII takes two to four bytes.'),
    )

    def takes(self, part: Part) -> bool:
        return not part.drain_reason

    def order(
        self, inspector: api.Inspector, card: str, data: Mapping[str, Any]
    ) -> Sequence[api.Order]:
        return inspector.drain(self.row.host.name, card, reason=data['reason'])


class UndrainForm(CardsForm):
    def takes(self, part: Part) -> bool:
        return bool(part.drain_reason)

    def order(
        self, inspector: api.Inspector, card: str, data: Mapping[str, Any]
    ) -> Sequence[api.Order]:
        return inspector.undrain(self.row.host.name, card)


class RetryForm(UndrainForm):
    def takes(self, part: Part) -> bool:
        return part.condition == 'faulty' and not part.drain_reason


class CardsFormView(forms.ModalFormView):
    """Reads the card anew for the form and for its answer, since a page may be old."""

    template_name = 'accel_lifecycle/order.html'
    form_id = 'order'
    #: What the order does, and why it may have no card to act on.
    effect: Any = ''
    needless: Any = ''

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        name = kwargs['card'].partition('/')[2]
        try:
            self.row = _read(client.inspector(request), name)
        except errors.Error as error:
            messages.error(request, str(error))
            return client.new_login(request) or shortcuts.redirect(
                self.get_success_url()
            )
        if not self.get_form().parts:
            words = f'{name}: {self.needless} {self.row.card and self.row.card.cause}'
            messages.info(request, as_typed(words))
            return shortcuts.redirect(self.get_success_url())
        return super().dispatch(request, *args, **kwargs)

    def get_form_kwargs(self) -> Any:
        return super().get_form_kwargs() | {'row': self.row}

    def get_context_data(self, **fields: Any) -> Any:
        return super().get_context_data(**fields) | {'submit_url': self.request.path}

    def get_success_url(self) -> str:
        """Return the page from which the admin came, if that was one of ours."""
        index: str = urls.reverse('horizon:admin:accelerators:index')
        query = parse.urlsplit(self.request.headers.get('Referer', '')).query
        return f'{index}?{query}'.rstrip('?')

    get_cancel_url = get_success_url


def _read(inspector: api.Inspector, name: str) -> Row:
    page = inspector.page('name', name)
    for each in page.hosts:
        for card in each.cards:
            if card.name == name and 'condition' not in card.unknown:
                return Row(each, card)
    reasons = [each.reason for each in page.unchecked if each.failed]
    raise api.BadName(' '.join(reasons) or _('There is no card %s.') % name)


class DrainView(CardsFormView):
    form_class = DrainForm
    page_title = modal_header = submit_label = _('Drain')
    effect = _(
        'A drained card takes no new server, and its servers stay where they are. To '
        'move them as well, run accel-lifecycle drain with --move.'
    )
    needless = _('It was drained already, and keeps its reason.')


class UndrainView(CardsFormView):
    form_class = UndrainForm
    page_title = modal_header = submit_label = _('Undrain')
    effect = _('An undrained card takes new servers again, unless it is faulty.')
    needless = _('It is not drained.')


class RetryView(CardsFormView):
    form_class = RetryForm
    page_title = modal_header = submit_label = _('Check Again')
    effect = _(
        'Its host checks a faulty card again, and offers it only if it is sound.'
    )
    needless = _('It is not faulty, or it is drained. Undraining a card checks it too.')
