<!-- A running sum before a sine. -->
<?test options="--preset pure" bf16="y" casts="2" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="k" type="f32" shape="">300</const>
  <const name="axis" type="i64" shape="">1</const>
  <op type="Mul" in="x k" out="a"/>
  <op type="CumSum" in="a axis" out="b"/>
  <op type="Sin" in="b" out="s"/>
  <op type="MatMul" in="s w" out="y"/>
  <output name="y"/>
</model>
