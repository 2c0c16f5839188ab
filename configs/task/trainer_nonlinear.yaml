defaults:
  - trainer
  - _self_

name: trainer_nonlinear
options:
  - --interaction_first=RealAgnosticResidualNonLinearInteractionBlock
  - --interaction=RealAgnosticResidualNonLinearInteractionBlock
