<!-- A Constant node is a weight too. -->
<?test options="" bf16="y" casts="2" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <op type="Constant" out="k"><attribute name="value" type="tensor"><const name="v" type="f32" shape="8,8">0.3</const></attribute></op>
  <op type="MatMul" in="x k" out="y"/>
  <output name="y"/>
</model>
