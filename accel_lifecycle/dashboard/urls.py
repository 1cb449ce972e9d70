from django.urls import path

from accel_lifecycle.dashboard import forms, views

urlpatterns = [
    path('', views.CardsView.as_view(), name='index'),
    path('capacity/', views.CapacityView.as_view(), name='capacity'),
    path('capacity/hosts/', views.HostsView.as_view(), name='hosts'),
    path('findings/', views.FindingsView.as_view(), name='findings'),
    path('drain/<path:card>/', forms.DrainView.as_view(), name='drain'),
    path('undrain/<path:card>/', forms.UndrainView.as_view(), name='undrain'),
    path('retry/<path:card>/', forms.RetryView.as_view(), name='retry'),
]
