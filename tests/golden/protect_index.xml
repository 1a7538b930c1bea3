<!-- Float arithmetic that ends in an index. -->
<?test options="--preset pure" bf16="a r y" casts="2" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="i" type="i64" shape="2">257 259</const>
  <const name="k" type="f32" shape="">257</const>
  <op type="Cast" in="i" out="f" to="1"/>
  <op type="Sub" in="f k" out="d"/>
  <op type="Cast" in="d" out="j" to="7"/>
  <op type="MatMul" in="x w" out="a"/>
  <op type="Gather" in="a j" out="r"/>
  <op type="MatMul" in="r w" out="y"/>
  <output name="y"/>
</model>
