name: eager
