<!-- This product makes angles; the Sin of features further on protects nothing. -->
<?test options="" bf16="a b y" casts="6" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="i" type="i64" shape="4,1">3001 3002 3003 3005</const>
  <const name="rate" type="f32" shape="1,8">0.7</const>
  <op type="Cast" in="i" out="f" to="1"/>
  <op type="MatMul" in="f rate" out="angle"/>
  <op type="Cos" in="angle" out="k"/>
  <op type="MatMul" in="x w" out="a"/>
  <op type="Mul" in="a k" out="m"/>
  <op type="MatMul" in="m w" out="b"/>
  <op type="Sin" in="b" out="s"/>
  <op type="MatMul" in="s w" out="y"/>
  <output name="y"/>
</model>
