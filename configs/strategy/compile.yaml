name: compile
