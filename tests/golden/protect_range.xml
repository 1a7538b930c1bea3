<!-- The lowest float would become -inf. -->
<?test options="--preset pure" bf16="a y" casts="4" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="low" type="f32" shape="">-3.4028235e38</const>
  <const name="m" type="f32" shape="8">0 0 0 0 0 1 1 1</const>
  <op type="Mul" in="m low" out="bias"/>
  <op type="MatMul" in="x w" out="a"/>
  <op type="Add" in="a bias" out="b"/>
  <op type="Softmax" in="b" out="p"/>
  <op type="MatMul" in="p w" out="y"/>
  <output name="y"/>
</model>
