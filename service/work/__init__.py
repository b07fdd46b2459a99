"""What a worker does with a slide: route, analyse, deliver, confirm, free."""
