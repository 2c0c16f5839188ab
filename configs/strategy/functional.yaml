name: functional
