<!-- Only nodes inside a guard may become bf16. -->
<model version="1" opset="22">
  <input name="x" type="f32" shape="N,4"/>
  <const name="w" type="f32" shape="4,4">
    0.5  0.1 -0.3  0.7
    0.2 -0.9  0.4  0.1
   -0.6  0.3  0.8  0.2
    0.1  0.6 -0.2 -0.4
  </const>
  <op type="MatMul" name="embed" in="x w" out="a"/>
  <guard name="body">
    <op type="MatMul" name="first" in="a w" out="b"/>
    <guard name="inner">
      <op type="Relu" name="relu" in="b" out="c"/>
      <op type="MatMul" name="second" in="c w" out="d"/>
    </guard>
    <op type="Exp" name="exp" in="d" out="e"/>
  </guard>
  <scope name="head">
    <op type="MatMul" name="last" in="e w" out="y"/>
  </scope>
  <output name="y"/>
</model>
