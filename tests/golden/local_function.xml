<!-- A function keeps its signature, and its body is lowered. -->
<?test options="" bf16="q" casts="3" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <import domain="local" version="1"/>
  <op type="Dense" in="x w" out="y" domain="local"/>
  <function name="Dense" domain="local" opset="22">
  <input name="p"/><input name="m"/>
  <op type="MatMul" in="p m" out="q"/>
  <output name="q"/>
  </function>
  <output name="y"/>
</model>
