<!-- Conv needs opset 22. -->
<?test options="--keep-opset" bf16="" casts="0" max-error="0"?>
<model version="1" opset="17">
  <input name="x" type="f32" shape="1,2,4,4"/>
  <const name="w" type="f32" shape="2,2,3,3">0.3</const>
  <op type="Conv" in="x w" out="a" pads="1,1,1,1"/>
  <op type="Relu" in="a" out="y"/>
  <output name="y"/>
</model>
