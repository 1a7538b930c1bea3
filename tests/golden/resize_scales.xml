<!-- ONNX fixes the scales at fp32. -->
<?test options="" bf16="a b y" casts="2" max-error="0.03"?>
<model version="1" opset="13">
  <input name="x" type="f32" shape="1,2,4,4"/>
  <const name="w" type="f32" shape="2,2,3,3">0.3</const>
  <const name="s" type="f32" shape="4">1 1 1.3 2.1</const>
  <op type="Conv" in="x w" out="a" pads="1,1,1,1"/>
  <op type="Resize" in="a - s" out="b" mode="linear"/>
  <op type="Conv" in="b w" out="y"/>
  <output name="y"/>
</model>
