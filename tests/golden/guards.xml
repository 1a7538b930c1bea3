<!-- A guard permits bf16 and never forces it. -->
<?test options="" bf16="b" casts="2" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <op type="MatMul" in="x w" out="a"/>
  <guard name="g">
  <op type="MatMul" in="a w" out="b"/>
  <guard name="h">
  <op type="Exp" in="b" out="c"/>
  </guard>
  </guard>
  <scope name="s">
  <op type="MatMul" in="c w" out="y"/>
  </scope>
  <output name="y"/>
</model>
