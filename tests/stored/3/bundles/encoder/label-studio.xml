<View>
  <Labels name="label" toName="text">
    <Label value="LOC" />
    <Label value="ORG" />
    <Label value="PER" />
  </Labels>
  <Text name="text" value="$text" />
</View>
