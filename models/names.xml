<!-- Naming the tensor "gate" with the fp32-vars option keeps its producer and its reader in fp32. -->
<model version="1" opset="22">
  <input name="x" type="f32" shape="N,3"/>
  <const name="w" type="f32" shape="3,3">0.5 0.1 -0.3  0.2 -0.9 0.4  -0.6 0.3 0.8</const>
  <op type="MatMul" name="value_product" in="x w" out="value"/>
  <op type="MatMul" name="gate_product" in="x w" out="gate"/>
  <op type="Sigmoid" name="squash" in="gate" out="open"/>
  <op type="Mul" name="apply" in="value open" out="gated"/>
  <op type="MatMul" name="project" in="gated w" out="y"/>
  <output name="y"/>
</model>
