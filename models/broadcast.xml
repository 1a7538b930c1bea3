<!-- Both operands of the Sub broadcast: [3,1,2] and [4,1] give [3,4,2]. -->
<model version="1" opset="22">
  <input name="a" type="f32" shape="3,1,2"/>
  <input name="b" type="f32" shape="4,1"/>
  <const name="w" type="f32" shape="2,2">0.5 -0.25 0.75 1</const>
  <const name="half" type="f32" shape="">0.5</const>
  <op type="MatMul" name="mix" in="a w" out="mixed"/>
  <op type="Sub" name="difference" in="mixed b" out="d"/>
  <op type="Mul" name="halve" in="half d" out="h"/>
  <op type="MatMul" name="unmix" in="h w" out="y"/>
  <output name="y"/>
</model>
