from django.urls import path

from accel_lifecycle.dashboard.tenant import views

urlpatterns = [path('', views.IndexView.as_view(), name='index')]
