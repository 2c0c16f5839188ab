name: custom
_target_: forcebench.factories.in_default_dtype
factory: ???  # FILE.py:FACTORY or MODULE:FACTORY; `+model.KEY=VALUE` gives it an argument
